<View>
  <Video name="video" value="$video"/>
  <Choices name="label" toName="video" choice="single-radio" showInline="true" required="true">
    <Choice value="cooking"/>
    <Choice value="sport"/>
    <Choice value="travel"/>
    <Choice value="None of these" hotkey="n"/>
  </Choices>
</View>
