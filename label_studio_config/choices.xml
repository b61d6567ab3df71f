<View>
  <Image name="image" value="$image" maxHeight="55vh" zoom="true"/>
  <Choices name="label" toName="image" choice="single-radio" showInline="true" required="true">
    <Choice value="cat"/>
    <Choice value="dog"/>
    <Choice value="bird"/>
    <Choice value="None of these" hotkey="n"/>
  </Choices>
</View>
